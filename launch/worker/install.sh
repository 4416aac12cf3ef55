#!/usr/bin/env bash
# On a worker: install.sh SETUP_LINE
set -euo pipefail
cd "$(dirname "$0")"

# After a dropped connection, the first attempt may still be at work.
exec 9>install.lock
flock 9
rm -rf installed source
mkdir source
tar -xzf source.tar.gz -C source --no-same-owner

# The image's Python may be older than 3.11. uv fetches one, and needs no root.
[[ -x uv/bin/uv ]] || python3 -m pip install --quiet --upgrade --target uv uv
[[ -x venv/bin/python ]] || uv/bin/uv venv --quiet --python 3.11 venv
uv/bin/uv pip install --quiet --python venv/bin/python --editable ./source 'jax[tpu]'

# A daemon that the line starts, such as a mount, must not inherit the lock.
(cd && bash -eo pipefail -c "$1") 9>&-
touch installed
