"""Networks as data: the stored format, the published networks and the authors' files."""
