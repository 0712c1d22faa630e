# The hooks run the tools in .venv, so that they have the same versions as `make lint`.
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types_or: [python, pyi]}
      - {id: ruff-format, name: ruff format, entry: .venv/bin/ruff format, language: system, types_or: [python, pyi]}
      - {id: mypy, name: mypy, entry: .venv/bin/mypy, language: system, types_or: [python, pyi], pass_filenames: false}
      - {id: layers, name: import layers, entry: .venv/bin/lint-imports, language: system, types: [python], pass_filenames: false}
