# The image holds portwise, nft, and the libraries that those two load. It has no shell.
#
#   docker build -t portwise:0.1.0 .
#
# BUILD_IMAGE needs cargo and a C compiler. RUNTIME_IMAGE is where nft and the libraries are taken
# from: it needs nft or apt, and a glibc as new as BUILD_IMAGE's.
ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY src src
# A BUILD_IMAGE that has a built binary at /portwise stands in for the build.
RUN test -e /portwise || { CARGO_PROFILE_RELEASE_STRIP=true cargo build --release --locked \
    && cp target/release/portwise /portwise; }

FROM ${RUNTIME_IMAGE} AS files
RUN command -v nft || { apt-get update && apt-get install -y --no-install-recommends nftables; }
COPY --from=build /portwise /usr/local/bin/portwise
RUN set -e; mkdir /out; \
    programs="/usr/local/bin/portwise $(command -v nft)"; \
    cp -L --parents $programs $(ldd $programs | grep -o '/[^ ]*\.so[^ ]*' | sort -u) /out; \
    mkdir -p /out/etc; echo 'tcp 6 TCP' >/out/etc/protocols

FROM scratch
COPY --from=files /out /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin
USER 4140:4140
ENTRYPOINT ["portwise"]
