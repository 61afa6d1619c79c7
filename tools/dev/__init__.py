"""The commands of ./dev. They run before anything is installed, so they use only the standard library."""
