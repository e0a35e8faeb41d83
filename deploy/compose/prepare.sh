#!/bin/sh
# Fills one volume for each role, so that no container sees another's key or rows.
# An unfinished run is left to be resumed. After a finished one, a new run gets a new folder.
set -eu
sites="client-00 client-01 client-02 client-03 client-04"
last="$(cat /roles/coordinator/run 2>/dev/null || true)"

if [ -z "$last" ] || [ ! -d "/runs/$last/coordinator" ] || [ -e "/runs/$last/summary.json" ]; then
    run="compose-$(date +%Y%m%d-%H%M%S)"
    rm -rf /tmp/split /tmp/authority /roles/*/certs
    steadfed split /compose/experiment.yaml --out /tmp/split
    steadfed certs init /tmp/authority --host coordinator >/dev/null
    for site in $sites; do
        steadfed certs enrol /tmp/authority "$site" --out "/roles/$site/certs" >/dev/null
        cp "/tmp/split/$site.npz" "/roles/$site/rows.npz"
        echo "$run" >"/roles/$site/run"
    done
    cp -r /tmp/authority/coordinator /roles/coordinator/certs
    cp /tmp/split/server.yaml /roles/coordinator/
    mkdir "/runs/$run"
    chown -R "$OWNER" /roles "/runs/$run"
    echo "$run" >/roles/coordinator/run
fi
echo "The run's folder is runs/$(cat /roles/coordinator/run)"
