"""Where cells land on a map: the native plane, or a projected one."""
