from . import options as o
from . import terminal


def run_command(as_json: o.Json = False) -> None:
    """List the built-in tasks."""
    from ..tasks.sources import BUILTIN_TASKS

    if as_json:
        terminal.print_json({"tasks": [{"name": name, "description": text} for name, text in BUILTIN_TASKS.items()]})
    else:
        terminal.print_table(["task", "description"], list(BUILTIN_TASKS.items()))
        terminal.print_text("The numbers in a name are parameters: sines_d3_f16 and sawtooth_k9 work too.")
