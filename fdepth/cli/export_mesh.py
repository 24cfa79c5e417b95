from pathlib import Path
from typing import Annotated

from . import options as o
from . import terminal


def run_command(
    run: o.RunName,
    output: Annotated[
        Path, o.make_option("The mesh to write: .ply, .obj, .stl, .off or .glb.", "FILE", "-o", "--output")
    ],
    level: Annotated[
        float | None, o.make_option("The isovalue. Default: the middle of a volume's range; 0 for points.", "VALUE")
    ] = None,
    resolution: Annotated[
        int | None,
        o.make_option("Grid cells along the longest side. Default: 256; a volume's own, from 64 to 256.", "N"),
    ] = None,
    faces: Annotated[
        int | None, o.make_option("Simplify to this many faces. Default: the fewest within the grid's error.", "N")
    ] = None,
    no_simplify: Annotated[bool, o.make_option("Keep every face from marching cubes.", None, "--no-simplify")] = False,
    keep_specks: Annotated[
        bool, o.make_option("Keep isolated bodies and voids under 0.1% of a shape's volume.", None, "--keep-specks")
    ] = False,
    target_output: Annotated[Path | None, o.make_option("Also write the target's closed surface here.", "FILE")] = None,
    encoding: o.CustomEncoding = None,
    device: o.Device = None,
    results: o.Results = None,
    as_json: o.Json = False,
) -> None:
    """Write a fitted shape, or an isosurface of a volume or of 3D points, as a mesh.

    The mesh is closed, faces outwards, and has the source's units and position.

    \b
    fdepth export-mesh 3fa9 -o fit.ply --resolution 512
    fdepth export-mesh 3fa9 -o small.glb --faces 5000
    fdepth export-mesh scan -o skull.stl --level 300
    """
    arguments = o.collect_arguments(locals(), "no_simplify")
    from ..api.export_mesh import export_mesh

    with terminal.show_progress() as progress:
        mesh = export_mesh(simplify=not no_simplify, progress=progress, **arguments)
    if as_json:
        terminal.print_json(mesh)
        return
    target = f" (target: {mesh['target_volume']:.5g})" if mesh["target_volume"] else ""
    original = f" (simplified from {mesh['grid_faces']:,})" if mesh["faces"] < mesh["grid_faces"] else ""
    chamfer = f"{mesh['chamfer']:.3g} in the source's units" if mesh["chamfer"] else mesh["note"] or "n/a"
    rows = [
        ("wrote", ", ".join(filter(None, (mesh["path"], mesh["target_path"])))),
        ("faces", f"{mesh['faces']:,}{original}, {'watertight' if mesh['watertight'] else 'not watertight'}"),
        ("volume", f"{mesh['volume']:.5g}{target}"),
        ("Chamfer distance", chamfer),
    ]
    if "point_distance" in mesh:
        rows[-1] = ("point distance", f"{mesh['point_distance']:.3g} on average, in the source's units")
    if "level" in mesh:
        rows.insert(1, ("level", f"{mesh['level']:.6g}; the values {mesh['inside']} it are inside"))
    if mesh["specks_removed"]:
        rows.append(("small bodies", f"{mesh['specks_removed']:,} removed; --keep-specks keeps them"))
    terminal.print_fields(rows)
