"""Assembles a model from an encoding, an activation and a body, none of which knows about the others."""

from ..config.run_config import Architecture
from .activations import Activation, ReLU
from .component import Model
from .embeddings import CategoryEmbedding
from .encodings import Encoding, Raw
from .ensemble import Ensemble
from .networks import BODIES, EmbeddedInputs
from .splines import SplineMixture


def build_model(architecture: Architecture, sigma: float | None = None) -> Model:
    """The named component takes its place in a network whose other components are the defaults."""
    if architecture.spline:
        return SplineMixture(build_model(architecture.replace(spline=None), sigma), architecture.spline)
    embedding = CategoryEmbedding(architecture.category_counts)
    dense = architecture.replace(inputs=architecture.inputs - len(embedding.category_counts), category_counts=())
    body, outputs, depth = BODIES[dense.body], dense.outputs, dense.depth
    model: Model
    match dense.component.from_architecture(dense, sigma):
        case Encoding() as encoding:
            model = body(encoding, ReLU(dense.width), outputs, depth, dense.binary_input_count, embedding)
        case Activation() as activation:
            model = body(Raw(dense.inputs), activation, outputs, depth, categories=embedding)
        case _ if embedding.category_counts:
            widened = dense.replace(inputs=dense.inputs + embedding.size)
            model = EmbeddedInputs(dense.component.from_architecture(widened, sigma), dense.inputs, embedding)
        case whole_model:
            model = whole_model
    return Ensemble(model, dense.members) if dense.members > 1 else model
