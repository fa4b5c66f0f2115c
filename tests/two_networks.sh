#!/bin/sh
# two_networks.sh ADDRESS_A ADDRESS_B COMMAND...
# Makes the network namespaces host0 and host1, joined by eth0 with these addresses, and runs the
# command. Each host also has two decoys: docker0, with the same address on both, and ib0, whose
# subnet is the same on both but leads nowhere. Run it under `unshare --map-root-user --mount --net`.
set -eu
PATH=$PATH:/usr/sbin:/sbin

mount -t tmpfs none /run

# decoy HOST NAME ADDRESS
decoy() {
    ip -n "$1" link add "$2" type veth peer name "$2-end"
    ip -n "$1" link set "$2-end" up
    bring_up "$@"
}

bring_up() {
    case $3 in *:*) flag=nodad ;; *) flag= ;; esac
    ip -n "$1" address add "$3" dev "$2" $flag
    ip -n "$1" link set "$2" up
}

for n in 0 1; do
    ip netns add host$n
    ip -n host$n link set lo up
    decoy host$n docker0 172.17.0.1/16
    decoy host$n ib0 192.0.2.1$n/24
done
ip -n host0 link add eth0 type veth peer name eth0 netns host1
bring_up host0 eth0 "$1"
bring_up host1 eth0 "$2"

# The kernel reports a link as up a moment later.
for n in 0 1; do
    while ip -n host$n -brief link | grep -v '^lo ' | grep -qv ' UP '; do sleep 0.05; done
done

shift 2
exec "$@"
