"""Schedules in files: ringcoll's own JSON, and MSCCL's XML."""

from ringcoll.formats.files import load_schedule, save_schedule

__all__ = ["load_schedule", "save_schedule"]
