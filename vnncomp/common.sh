# Shared by the three scripts. The environment that install_tool.sh makes comes first on the path.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH="$ROOT/.venv/bin:$PATH"

# expect_arguments COUNT USAGE ARGUMENT...
expect_arguments() {
    if [[ $(($# - 2)) -ne $1 || $3 != v1 ]]; then
        echo "Usage: $0 $2" >&2
        exit 2
    fi
}
