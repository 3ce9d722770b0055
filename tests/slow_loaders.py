"""Loaders of each kind that sleep for a known time before each batch."""

import time

import keras
import numpy as np
import tensorflow as tf

IMAGES, LABELS = np.ones((4, 8, 8, 3), np.float32), np.zeros(4, np.float32)


def slow_dataset(delay, batches=10, overlap=True):
    def pause(index):
        time.sleep(delay)
        return IMAGES

    def load(index):
        return tf.ensure_shape(tf.numpy_function(pause, [index], tf.float32), IMAGES.shape), LABELS

    dataset = tf.data.Dataset.range(batches).map(load)
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    return (dataset.prefetch(1) if overlap else dataset).with_options(options)


class SlowPyDataset(keras.utils.PyDataset):
    def __init__(self, delay, batches=10, **options):
        super().__init__(**options)
        self.delay, self.batches = delay, batches

    def __len__(self):
        return self.batches

    def __getitem__(self, index):
        time.sleep(self.delay)
        return IMAGES, LABELS


def slow_generator(delay, batches=10):
    def pause(image):
        time.sleep(delay / len(IMAGES))
        return image

    generator = tf.keras.preprocessing.image.ImageDataGenerator(preprocessing_function=pause)
    return generator.flow(np.tile(IMAGES, (batches, 1, 1, 1)), np.tile(LABELS, batches), 4)
