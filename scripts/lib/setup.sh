# shellcheck shell=bash
# Sourced by the scripts: moves to the checkout and puts the pinned Python tools on PATH.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

for tool in cargo cc c++ python3; do
    if ! command -v "$tool" >/dev/null; then
        echo "$0: $tool is not on PATH; this needs Rust, C and C++ compilers and Python" >&2
        exit 1
    fi
done

# Named after what it was made from, so that a changed pin or Python gets a new one.
tools_id=$({ python3 -VV && cat scripts/lib/requirements.txt; } | sha256sum | cut -c1-12)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/gpushim/tools-$tools_id
mkdir -p "${tools%/*}"
# Two scripts may start at once, and the second would clear what the first is filling.
{
    flock 9
    if [[ ! -e $tools/complete ]]; then
        echo "Installing the Python tools into $tools" >&2
        python3 -m venv --clear "$tools"
        "$tools/bin/python" -m pip install --quiet --requirement scripts/lib/requirements.txt
        touch "$tools/complete"
    fi
} 9>"$tools.lock"
export PATH=$tools/bin:$PATH
export PYTHONPATH=$PWD/tests
