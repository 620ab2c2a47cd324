"""Opening: from a config to its Plan. It reads the builds that some configs need, and never makes one."""
