"""The log, and errors that a user can fix. Each message says where, what is wrong, and what to do."""

import logging

log = logging.getLogger("pydarknet")


class DarknetError(Exception):
    """The base class. The command line prints these without a traceback."""


class CfgError(DarknetError):
    """A .cfg file cannot be read, or describes a network that cannot be built."""


class WeightsError(DarknetError):
    """A .weights file cannot be read or written, or does not fit the network."""


class DataError(DarknetError):
    """A .data file, names, a list, labels or an image cannot be used."""


class DeviceError(DarknetError):
    """The device that was asked for is missing, or the network does not fit in its memory."""


class TrainingError(DarknetError):
    """A training run cannot start or go on."""
