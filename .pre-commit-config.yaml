# The hooks are CI's own checks, from the versions that pyproject.toml pins.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        pass_filenames: false
        types_or: [python, pyi, jupyter, toml]
