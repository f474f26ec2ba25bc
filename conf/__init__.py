"""Hydra configs, shipped as `proxyless_cli.conf`."""
