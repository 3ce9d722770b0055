"""One way to iterate over a tf.data.Dataset, a PyDataset and an ImageDataGenerator iterator."""

from collections.abc import Iterator
from typing import Any

import keras

from labutils.measure import keras_internals


def one_epoch(loader: Any) -> Iterator[Any]:
    """The batches of one epoch, fetched as `fit` would. An endless loader stays endless."""
    if isinstance(loader, keras.utils.PyDataset):  # ImageDataGenerator's iterators are these too
        return keras_internals.py_dataset_epoch(loader)
    return iter(loader)


def images_of(element: Any) -> Any:
    """The model's input in an element: of several inputs, the one with the most axes."""
    inputs = element[0] if isinstance(element, tuple | list) else element
    return max(keras.tree.flatten(inputs), key=lambda tensor: len(getattr(tensor, "shape", ())))
