#!/usr/bin/env bash
# Builds a base image without an image registry, and prints its tag last:
#   export BASE_IMAGE="$(deploy/local-base.sh | tail -n 1)"
# It takes a shell and the C library from this machine (Linux with glibc), and Python and the dependencies from
# conda-forge and pip. Images on top of it build with no network, so `docker save` carries it to an offline site.
# TORCH=cuda makes a base for GPU workers.
set -euo pipefail
cd "$(dirname "$0")/.."
torch="${TORCH:-cpu}"
inputs="$(sed -n '/^dependencies = \[/,/^\]/p' pyproject.toml; cat deploy/local-base.sh deploy/make_environment.py)"
tag="steadfed-base:$torch-$(sha256sum <<<"$inputs" | cut -c 1-12)"

if ! docker image inspect "$tag" >/dev/null 2>&1; then
    docker version >/dev/null
    echo "Building $tag" >&2
    work="$(mktemp -d)"
    trap 'rm -rf "$work"' EXIT
    root="$work/root"
    mkdir -p "$root"/{bin,etc,opt,root,tmp,usr/bin}
    chmod 1777 "$root/tmp"

    for name in sh env cat chmod chown cp date ls mkdir mv rm sleep tar; do
        cp -L "$(type -P "$name")" "$root/bin/$name"
    done
    ln -s ../../bin/env "$root/usr/bin/env"
    libc="$(ldd "$root/bin/sh" | awk '/libc\.so/ {print $3}')"
    {
        ldd "$root"/bin/* | grep -o '[[:space:]]/[^ ]*'
        ls "${libc%/*}"/lib{m,mvec,dl,rt,pthread,util,resolv,anl,nss_dns,nss_files}.so.* 2>/dev/null || true
    } | sort -u | xargs cp -L --parents -t "$root"
    printf 'root:x:0:0::/root:/bin/sh\nsteadfed:x:1000:1000::/tmp:/bin/sh\n' >"$root/etc/passwd"
    printf 'root:x:0:\nsteadfed:x:1000:\n' >"$root/etc/group"
    echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

    "${PYTHON:-python3}" -m venv "$work/installer"
    "$work/installer/bin/pip" install --quiet 'py-rattler~=0.30.0' >&2
    PIP_ROOT_USER_ACTION=ignore "$work/installer/bin/python" deploy/make_environment.py \
        pyproject.toml "$root/opt/environment" "$torch" >&2
    tar -C "$root" --owner=0 --group=0 -c . | docker import - "$tag" >&2
fi
echo "$tag"
