"""Devices, machine readings and other ranks. Nothing here imports torch before the user has."""
