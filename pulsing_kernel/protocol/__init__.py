"""What processes say to each other: envelopes, manifests, frame kinds and errors. Data only."""

__version__ = "0.1.0"
