# Sourced from the top of the checkout: makes .venv with this checkout's wheel in it, and activates it.
if [ ! -x .venv/bin/uv ]; then
    python3 -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check uv
fi
export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
# Without cached bytecode, each import of torch compiles it again.
unset PYTHONDONTWRITEBYTECODE
echo "Building stanch, which takes a few minutes the first time." >&2
rm -rf dist
uv build --quiet --wheel
uv pip install --quiet --reinstall dist/*.whl
