"""From a config to its Plan, and the builds that some configs need."""
