#!/bin/sh
# A private authority, and a certificate from it for each role: make-certificates.sh NEW_FOLDER
# Whoever holds one of the keys can run code on the cluster.
set -eu
umask 077
mkdir "${1:?usage: make-certificates.sh NEW_FOLDER}"
cd "$1"

certificate() {
    name=$1
    shift
    openssl req -x509 -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
        -subj "/CN=llknn $name" -keyout "$name.key" -out "$name.pem" "$@"
}

certificate ca -addext keyUsage=critical,keyCertSign
for role in scheduler worker client; do
    certificate "$role" -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
done
