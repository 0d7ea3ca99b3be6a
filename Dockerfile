# The image holds portwise, portwise-proxy, portwise-cni, nft, and the libraries that they load. It
# has no shell. An injected sidecar runs portwise-proxy by that name, so it must be on the PATH.
#
#   docker build -t portwise:0.2.0 .
#
# BUILD_IMAGE needs cargo and a C compiler, and rustup and apt unless it has what scripts/pgo installs.
# RUNTIME_IMAGE is where nft and the libraries are taken from: it needs nft or apt, and a glibc as new
# as BUILD_IMAGE's.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY benches benches
COPY scripts scripts
COPY src src
# portwise-cni runs on the node, whose C library is unknown, so it is linked statically. So is
# portwise-proxy, which then needs 1 MiB less memory. Its packed relocations need glibc 2.36.
# A BUILD_IMAGE that has the built programs in /programs stands in for the build.
ENV CARGO_PROFILE_DIST_STRIP=true
RUN test -e /programs || { mkdir /programs \
    && scripts/pgo \
    && cargo rustc --profile dist --locked --bin portwise-cni --no-default-features -- -C target-feature=+crt-static \
    && cp target/pgo/portwise target/pgo/portwise-proxy target/dist/portwise-cni /programs; }

FROM ${RUNTIME_IMAGE} AS files
RUN command -v nft || { apt-get update && apt-get install -y --no-install-recommends nftables; }
COPY --from=build /programs /usr/local/bin
RUN set -e; mkdir /out; \
    programs="$(ls /usr/local/bin/portwise*) $(command -v nft)"; \
    cp -L --parents $programs $(ldd $programs | grep -o '/[^ ]*\.so[^ ]*' | sort -u) /out; \
    mkdir -p /out/etc; echo 'tcp 6 TCP' >/out/etc/protocols

FROM scratch
COPY --from=files /out /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin
USER 4140:4140
ENTRYPOINT ["portwise"]
