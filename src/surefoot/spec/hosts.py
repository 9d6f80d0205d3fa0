"""Recognise the hosts that mean this machine, and write a host as it appears in a URL."""

import ipaddress


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def authority(host: str, port: int, default_port: int | None = None) -> str:
    """Write a host and a port as in a URL or a Host header. The default port is left out."""
    name = f"[{host}]" if ":" in host else host
    return name if port == default_port else f"{name}:{port}"
