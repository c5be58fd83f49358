# A non-root image. See docs/containers.md.
#
#   docker build -f config/Dockerfile -t bird-relay .

# The first needs Rust and a C compiler. The second needs apt, and a C library that is no older.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM $BUILD_IMAGE AS build
ARG PROFILE=release
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo install --locked --profile "$PROFILE" --path . --root /out

FROM $RUNTIME_IMAGE
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10025 bird-relay \
 && useradd --uid 10025 --gid 10025 --no-create-home --shell /usr/sbin/nologin bird-relay \
 && install -d -o bird-relay -g bird-relay -m 0700 /var/spool/bird-relay
COPY --from=build /out/bin/bird-relay /usr/local/bin/
COPY config/container.toml /etc/bird-relay/bird-relay.toml
# Named, so that `serve --sandbox` reads it too.
ENV BIRD_RELAY_CONFIG=/etc/bird-relay/bird-relay.toml
# A number, which Kubernetes needs for runAsNonRoot.
USER 10025:10025
WORKDIR /var/spool/bird-relay
VOLUME /var/spool/bird-relay
EXPOSE 2525
# A relay that cannot reach Bird is healthy: it keeps its mail, and a restart would not help.
HEALTHCHECK --start-period=2m CMD bird-relay status --alive || bird-relay status --alive --sandbox
ENTRYPOINT ["bird-relay"]
CMD ["serve"]
