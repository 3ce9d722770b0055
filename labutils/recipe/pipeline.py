"""The finished input pipeline."""

import os
from numbers import Integral

import tensorflow as tf

from labutils.images.image_set import ImageSet
from labutils.recipe.augmenting import augmented
from labutils.recipe.batch_loader import BatchLoader
from labutils.recipe.stores import open_store
from labutils.recipe.tensorflow_only import decode_in_tensorflow


def fast_dataset(
    images: ImageSet,
    size: int = 224,
    batch_size: int = 32,
    training: bool = True,
    augment: bool = False,
    cache: str | os.PathLike[str] | None = "auto",
    seed: int | None = None,
    *,
    pure_tensorflow: bool = False,
) -> tf.data.Dataset:
    """Batches of (uint8 images, int32 labels) that hold every image once an epoch.

    `training` reshuffles each epoch and allows `augment`; `seed` makes both repeatable.
    `cache` is "memory", a folder, None, or "auto" to choose by the room there is.
    `pure_tensorflow` runs no Python and no cache, as the tf.data service needs.
    """
    _check_arguments(images, size, batch_size, cache, pure_tensorflow)
    labels = tf.constant(images.labels, tf.int32)

    # Shuffle numbers, not pictures: a full shuffle then costs neither memory nor time.
    dataset = tf.data.Dataset.from_tensor_slices((tf.range(len(images)), labels))
    if training:
        dataset = dataset.shuffle(len(images), seed=seed)

    if pure_tensorflow:
        dataset = decode_in_tensorflow(dataset, images.paths, size).batch(batch_size)
    else:
        # Each image is decoded small and resized once. After that it is copied from the store.
        loader = BatchLoader(images.paths, size, open_store(cache, images.paths, size))
        dataset = dataset.batch(batch_size).map(loader.load, num_parallel_calls=2)
        dataset = dataset.with_options(loader.options())

    if training and augment:  # after the cache, so that each epoch is new
        dataset = augmented(dataset, seed)
    return dataset.prefetch(2)


def _check_arguments(
    images: object, size: object, batch_size: object, cache: object, pure_tensorflow: bool
) -> None:
    if not isinstance(images, ImageSet):
        raise TypeError(
            f"images must come from labutils.open_images(...), not be a {type(images).__name__}."
        )
    if not len(images):
        raise ValueError(f"There are no images to load from {images.root}.")
    for name, value in (("size", size), ("batch_size", batch_size)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be one whole number above 0, not {value!r}.")
    if cache == "" or not (cache is None or isinstance(cache, str | os.PathLike)):
        raise ValueError(f'cache must be "auto", "memory", a folder or None, not {cache!r}.')
    if pure_tensorflow and cache not in ("auto", None):
        raise ValueError(f"pure_tensorflow=True keeps no cache, so leave out cache={cache!r}.")
