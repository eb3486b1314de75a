"""The script that stands in for apt, dnf and sudo inside, and explains how to ask for a package."""

import os
import shlex

from containment.policy.hatches import Kind
from containment.policy.policy import Policy
from containment.text import plain

_MANAGERS = ("apt", "apt-get", "dnf", "yum")

_SCRIPT = """#!/bin/sh
say() { printf '%s\\n' "$@" >&2; }
program=${0##*/}
if [ "$program" = sudo ]; then
    while [ $# -gt 0 ]; do
        case $1 in -u|-g) [ $# -lt 2 ] || shift ;; -*|*=*|env) ;; *) break ;; esac
        shift
    done
    program=${1##*/}
    case $program in apt|apt-get|dnf|yum) shift ;; *)
        say "sudo: this sandbox has no root. Run the command without sudo." "$how" ${ask:+"  $ask NAME"}
        exit 1
    esac
fi
action= names= is_value=
for word; do
    if [ -n "$is_value" ]; then is_value=; continue; fi
    case $word in
        -o|-c|-t|--option|--repo|--setopt|--enablerepo|--disablerepo) is_value=yes ;;
        -*) ;;
        *) if [ -z "$action" ]; then action=$word; else names="$names $word"; fi ;;
    esac
done
case $action in
    install|in|reinstall|build-dep|builddep|satisfy|groupinstall|localinstall)
        say "$program: nothing can be installed from inside this sandbox." "$how"
        set -f
        case $action in install|in|reinstall) ;; *) names= ;; esac
        for name in ${ask:+${names:-NAME}}; do say "  $ask ${name%%=*} --reason 'why you need it'"; done
        exit 1 ;;
    update|makecache|clean|autoclean)
        say "$program: there is nothing to $action in this sandbox."
        exit 0 ;;
    remove|purge|erase|autoremove|upgrade|dist-upgrade|full-upgrade)
        say "$program: the system's files are read-only in this sandbox."
        exit 1 ;;
    search|show|info|list|provides)
        say "$program: this sandbox has no package lists, so this answer may lack packages." "$how" \\
            ${ask:+"  $ask NAME    # a wrong name gets similar ones"} ;;
esac
for folder in /usr/local/bin /usr/bin /bin; do
    [ ! -x "$folder/$program" ] || exec "$folder/$program" "$@"
done
say "$program: not found"
exit 127
"""


def stand_in_names(policy: Policy) -> list[str]:
    """Scripts tell a system by its package manager, so none is added. An image is taken to have apt."""
    own = (name for name in _MANAGERS if os.path.exists(f"/usr/bin/{name}"))
    return sorted({"sudo", *own, *(("apt", "apt-get") if policy.image else ())})


def stand_in(policy: Policy) -> bytes:
    """`update` succeeds, so that `apt-get update && apt-get install X` gets as far as the explanation."""
    can_ask = Kind.PACKAGE in policy.hatches and policy.capabilities.packages
    how = (
        "Ask the person for a system package. Its files then appear here, with all that it needs:"
        if can_ask
        else "This session cannot be given a system package. Tell the person which one you need."
    )
    if not policy.ceiling.permits_kind(Kind.PACKAGE):
        how = plain(policy.ceiling.says(f"allows no {Kind.PACKAGE} grant"))
    settings = f"how={shlex.quote(how)} ask={shlex.quote('containment request package' * can_ask)}"
    return _SCRIPT.replace("\n", f"\n{settings}\n", 1).encode()
