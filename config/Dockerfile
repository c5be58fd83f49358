# A non-root image. Untested: no container engine has built it yet.
#
#   docker build -f config/Dockerfile -t bird-relay .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10025 bird-relay \
 && useradd --uid 10025 --gid 10025 --no-create-home --shell /usr/sbin/nologin bird-relay \
 && install -d -o bird-relay -g bird-relay -m 0700 /var/spool/bird-relay
COPY --from=build /src/target/release/bird-relay /usr/local/bin/
COPY config/container.toml /etc/bird-relay/bird-relay.toml
# Named, so that `serve --sandbox` reads it too.
ENV BIRD_RELAY_CONFIG=/etc/bird-relay/bird-relay.toml
# A number, which Kubernetes needs for runAsNonRoot.
USER 10025:10025
WORKDIR /var/spool/bird-relay
VOLUME /var/spool/bird-relay
EXPOSE 2525
ENTRYPOINT ["bird-relay"]
CMD ["serve"]
