"""The bundled scenarios, as YAML files beside this one."""
