"""How much of a disk specview leaves free. The server that it watches often writes there too."""

import os

LARGEST_RESERVE_BYTES = 1 << 30
RESERVE_SHARE = 0.05  # of a small disk, such as a container's /tmp


def reserve_bytes(descriptor: int) -> int:
    """The space to leave free on the disk that holds this open file."""
    disk = os.fstatvfs(descriptor)
    return min(LARGEST_RESERVE_BYTES, int(disk.f_blocks * disk.f_frsize * RESERVE_SHARE))


def has_room(descriptor: int, size: int) -> bool:
    """Whether this open file can grow by `size` bytes and leave the reserve."""
    disk = os.fstatvfs(descriptor)
    if disk.f_blocks == 0:  # some network file systems report no sizes
        return True
    return disk.f_bavail * disk.f_frsize - size >= reserve_bytes(descriptor)
