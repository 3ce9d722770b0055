"""The images that a lesson runs on."""

from dataclasses import replace

from labutils.images.catalogue import known_set
from labutils.images.image_set import ImageSet
from labutils.images.stand_ins import stand_in
from labutils.settings import current_scale


def course_images(name: str, own: ImageSet | None = None) -> ImageSet:
    known = known_set(name)
    if own is not None:
        raise NotImplementedError("own= is not ready yet")
    images = replace(stand_in(known, current_scale().name), description=f"{known.title} stand-in")
    print(f"{images!r}, drawn by the course (not real photos).")
    return images
