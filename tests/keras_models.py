"""Small Keras models with seeded weights, and their files."""

import json
import os

import h5py
import numpy as np

os.environ["KERAS_BACKEND"] = "torch"

import keras
from keras import layers

X = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)


def both(layer, **options):
    return layers.Bidirectional(layer, **options)


def randomised(model):
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name == "count":
            continue
        low = 0.5 if "variance" in weight.name else -1
        weight.assign(rng.uniform(low, 1, weight.shape))
    return model


def sequential(*stack, shape=(4, 3)):
    return randomised(keras.Sequential([keras.Input(shape), *stack]))


def saved(model, folder, suffix=".keras"):
    model.save(folder / f"model{suffix}")
    return folder / f"model{suffix}"


def outputs(model, x=X):
    return model(x).detach().numpy()


def edited(path, edit, version=None):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit(config)
        file.attrs["model_config"] = json.dumps(config)
        file.attrs["keras_version"] = version or file.attrs["keras_version"]
    return path
