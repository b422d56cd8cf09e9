# Sourced by the other scripts: goes to the project's root, and makes .venv hold what `install` is asked for.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install() {
    [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
    # The stamp is a copy of pyproject.toml, so that pip runs again only when that changes.
    local stamp=".venv/installed-${1:-base}"
    if ! cmp -s pyproject.toml "$stamp"; then
        .venv/bin/python -m pip install --editable ".${1:+[$1]}" >&2
        cp pyproject.toml "$stamp"
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
