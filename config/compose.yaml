# A relay for the other services on the network "mail", which send to relay:2525. See docs/containers.md.
name: bird-relay

services:
  relay:
    build: { context: .., dockerfile: config/Dockerfile }
    restart: unless-stopped
    # Docker's own 10 seconds would cut off requests that are under way.
    stop_grace_period: 60s
    environment:
      BIRD_RELAY_API__KEY_FILE: /run/secrets/api-key
      BIRD_RELAY_LISTENER__0__TRUSTED_NETWORKS: '["127.0.0.1", "172.30.0.0/24"]'
      BIRD_RELAY_LISTENER__0__ON_EXHAUSTED: queue
      BIRD_RELAY_HTTP__ADDRESS: 0.0.0.0:9025
      BIRD_RELAY_HTTP__TOKEN_FILE: /run/secrets/page-token
    secrets: [api-key, page-token]
    ports: ["127.0.0.1:9025:9025"]
    volumes: ["spool:/var/spool/bird-relay"]
    networks: [mail]

secrets:
  api-key: { file: api-key }
  page-token: { file: page-token }

volumes:
  spool:

networks:
  mail:
    ipam: { config: [{ subnet: 172.30.0.0/24 }] }
