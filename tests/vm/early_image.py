# SPDX-License-Identifier: GPL-2.0-or-later
"""An image needs this machine's apt sources, so it is built before the tests are isolated."""

import subprocess
from pathlib import Path

import pytest

from image import root_image

IMAGE = pytest.StashKey[object]()


def build_image(config, extra_packages=()):
    """A failure is kept for the tests that need the image."""
    try:
        config.stash[IMAGE] = root_image(extra_packages)
    except (OSError, subprocess.SubprocessError) as error:
        config.stash[IMAGE] = error


def built_image(config):
    """None if none was asked for."""
    image = config.stash.get(IMAGE, None)
    assert image is None or isinstance(image, Path), f"the root image was not built: {image}"
    return image
