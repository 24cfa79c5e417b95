# %% [markdown]
# # A tour of fdepth's Python API
# Run it as a script, or cell by cell in an editor that knows `# %%`. It writes into the current directory.

# %%
import mlx.core as mx
import numpy as np
import pandas as pd
from skimage import data

import fdepth

SMALL = {"width": 32, "features": 32, "steps": 200}  # for speed; omit it for better fits

# %% Fit an array. In a notebook, a run displays its preview.
pixels = data.astronaut()[32:224:3, 128:320:3]
run = fdepth.fit(pixels, kind="image", name="face", **SMALL)
print(run, run.summary()["baseline"])

# %% Points are array indices, and may be fractional. Values range from 0 to 255, as in the source.
points = np.array([[10, 20], [10.5, 20.25]])
print(run(points), run.gradient(points).shape, run.render(scale=2).shape)

# %% Load the stored run by name, then write its predictions and an ONNX model.
loaded = fdepth.load("face")
fdepth.predict(loaded, "face.png", scale=4)
fdepth.export(loaded, "face.onnx")

# %% The coordinates of audio are seconds, and those of a volume are array indices.
seconds = np.arange(2000) / 8000
tone = fdepth.fit(np.sin(2 * np.pi * 110 * seconds), kind="signal", rate=8000, **SMALL)
print(tone([0.1, 0.10227]), tone.render(rate=16_000).shape)
volume = np.fromfunction(lambda i, j, k: np.hypot(i - 8, j - 6) + k, (17, 13, 9))
print(fdepth.fit(volume, kind="field", **SMALL).render().shape)

# %% Scattered points, and a table.
x = np.random.default_rng(0).uniform(-3, 3, (1000, 2))
surface = fdepth.fit(x, np.sin(x[:, 0]) * x[:, 1], **SMALL)
print(surface.gradient([[0, 2]]))  # near [2, 0]
houses = pd.DataFrame({"area": 100 + 20 * x[:, 0], "town": np.where(x[:, 1] > 0, "Oslo", "Rome")})
houses["price"] = 3000 * houses.area + 50_000 * (houses.town == "Oslo")
print(fdepth.fit(houses, target="price", **SMALL)(houses[:2]))


# %% Validate and fit a custom activation. gabor.py has a custom encoding.
class Snake(fdepth.Activation):
    """h = z + sin(a z)^2, with a trained for each unit."""

    def init(self, rng, data):
        return {"a": np.ones(self.width)}

    def __call__(self, w, z):
        return z + mx.sin(w.scale("a", z)) ** 2


print(fdepth.check(Snake))
snake = fdepth.fit(pixels, kind="image", encoding=Snake, **SMALL)
print(snake, fdepth.ntk(snake).summary()["alignment"])

# %% How much depth does an encoding replace here? Without `steps`, each model gets its own step budget.
print(fdepth.sweep(pixels, kind="image", encoding=Snake, width=16, features=16, steps=30, lr=0.05, sigma=2, seeds=2))
for verdict in fdepth.report().summary()["verdicts"]:  # one for each data set above; only the swept one has a depth
    if verdict["headline"]:
        print(verdict["headline"]["text"])
