# What the scripts here share. They set $project and source this file.

say() { printf '%s\n' "$*" >&2; }

# Asks before the first use of sudo.
as_root() {
    if [ "$(id -u)" != 0 ]; then
        if [ -z "${agreed_to_sudo:-}" ]; then
            printf 'Run "sudo %s"? [y/N] ' "$*" >&2
            read -r answer || answer=n
            case $answer in [yY]*) agreed_to_sudo=yes ;; *) return 1 ;; esac
        fi
        set -- sudo "$@"
    fi
    "$@"
}

# need PROGRAM:PACKAGE…  installs the package of each program that is missing.
need() {
    packages=
    for pair; do
        PATH=$PATH:/usr/sbin command -v "${pair%%:*}" >/dev/null || packages="$packages ${pair#*:}"
    done
    [ -z "$packages" ] || install_packages "${packages# }"
}

install_packages() {
    say "Installing: $1"
    if command -v apt-get >/dev/null; then
        install="apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends"
    elif command -v dnf >/dev/null; then install="dnf install -y"
    elif command -v pacman >/dev/null; then install="pacman -S --needed --noconfirm"
    elif command -v zypper >/dev/null; then install="zypper install -y"
    elif command -v apk >/dev/null; then install="apk add"
    else
        say "No known package manager is here. Install these yourself: $1"
        return 1
    fi
    as_root sh -c "$install $1 </dev/null" >&2
}

# The system's own comes first: other users, and sandboxes, can read it.
find_python() {
    for python in /usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
            { [ "${1:-}" != ready ] || "$python" -c 'import ensurepip' 2>/dev/null; }; then
            return 0
        fi
    done
    return 1
}

# environment [EXTRA]  makes .venv, or brings it up to date with pyproject.toml.
environment() {
    stamp=$project/.venv/installed${1:+-$1}
    cmp -s "$project/pyproject.toml" "$stamp" && return
    if [ ! -x "$project/.venv/bin/pip" ]; then
        if ! find_python ready; then
            find_python || { say "containment needs Python 3.11 or newer."; exit 1; }
            install_packages "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
        fi
        "$python" -m venv --clear "$project/.venv"
    fi
    say "Installing containment's libraries into $project/.venv"
    "$project/.venv/bin/pip" install --quiet --editable "$project${1:+[$1]}" >&2 </dev/null
    cp "$project/pyproject.toml" "$stamp"
}

# npm_packages PACKAGE.JSON FOLDER
npm_packages() {
    cmp -s "$1" "$2/installed" && return
    say "Installing the programs of $1 into $2"
    mkdir -p "$2"
    cp "$1" "$2/package.json"
    (cd "$2" && npm install --no-audit --no-fund --loglevel error >&2 </dev/null)
    cp "$1" "$2/installed"
}

test_tools() {
    environment test
    need bwrap:bubblewrap curl:curl openssl:openssl tmux:tmux rg:ripgrep node:nodejs npm:npm /usr/bin/python3:python3 \
        gcc:gcc gpg:gpg gpg-agent:gpg-agent
    if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
        say "The real agents need Node.js 20 or newer, and this is $(node --version). Install one, first on your PATH."
        exit 1
    fi
    npm_packages tests/package.json .tools
    .venv/bin/python -m compileall -q containment
    .venv/bin/python -c 'import containment.terminal.ghostty'  # it keeps its tables beside the bytecode
}

# newer_runsc FOLDER  unpacks Debian 13's there, from the mirror that this system uses. It installs nothing.
newer_runsc() (
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    chmod 755 .  # root's apt downloads as another user
    mkdir -p lists/partial
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$') ||
        { say "No Debian mirror is set up here. Put a runsc of 2024 at $1/usr/bin/runsc."; exit 1; }
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > sources.list
    printf 'Dir::%s "%s";\n' Etc::SourceList "$PWD/sources.list" Etc::SourceParts - \
        State::Lists "$PWD/lists" Cache "$PWD" > apt.conf
    apt-get -q -c apt.conf update
    apt-get -q -c apt.conf download runsc/trixie
    dpkg-deb -x runsc_*.deb "$1"
)

# The programs that the slow tests use. Debian 12 has no jj or glab, and its Gradle is from 2017.
toolchain_tools() {
    need javac:default-jdk-headless mvn:maven /usr/bin/go:golang-go /usr/bin/cargo:cargo direnv:direnv \
        vim:vim wget:wget ruby:ruby dnf:dnf rpmbuild:rpm createrepo_c:createrepo-c
    .venv/bin/python scripts/fetch_packages.py .tools/packages >&2
    perl -MIO::Socket::SSL -e 1 2>/dev/null || install_packages libio-socket-ssl-perl
    (cd .tools/conda/bin && [ -x jj ] && [ -x gradle ] && [ -x gh ] && [ -x glab ]) 2>/dev/null && return
    command -v micromamba >/dev/null || { say "Install micromamba: it fetches jj, Gradle, gh and glab."; exit 1; }
    micromamba create --quiet --yes --always-copy --prefix "$project/.tools/conda" -c conda-forge \
        jujutsu gradle=9 gh glab >&2 </dev/null
}

engine_tools() {
    need chromium:chromium dockerd:docker.io podman:podman runsc:runsc newuidmap:uidmap crun:crun \
        fuse-overlayfs:fuse-overlayfs ip:iproute2 qemu-system-x86_64:qemu-system-x86 busybox:busybox-static
    [ -d /usr/lib/postgresql ] || install_packages postgresql  # for the image of a service
    .venv/bin/python scripts/fetch_kernel.py .tools/kernel >&2
    [ -x .tools/runsc/usr/bin/runsc ] || newer_runsc "$project/.tools/runsc" >&2
}

# What stands for another machine: an sshd, a one-node Kubernetes, and the image that both run.
remote_tools() {
    # The tests start an sshd of their own. This file keeps a newly installed one from serving this machine.
    [ -x /usr/sbin/sshd ] || as_root install -D -m 644 /dev/null /etc/ssh/sshd_not_to_be_run
    need sshd:openssh-server ssh:openssh-client tini:tini containerd:containerd runc:runc iptables:iptables \
        debootstrap:debootstrap /usr/lib/cni/bridge:containernetworking-plugins
    ls /usr/lib/*/libnss_wrapper.so >/dev/null 2>&1 || install_packages libnss-wrapper
    [ -x .tools/kubernetes/bin/kubelet ] || micromamba create --quiet --yes --always-copy -c conda-forge \
        --prefix "$project/.tools/kubernetes" kubernetes-server=1.34 kubernetes-client=1.34 etcd >&2 </dev/null
    [ -f .tools/image.tar ] || as_root .venv/bin/python scripts/make_image.py .tools/image.tar
}
