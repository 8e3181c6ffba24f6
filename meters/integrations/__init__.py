"""Callbacks for trainers. Import the one you need, as in `from meters.integrations.lightning import ...`."""
