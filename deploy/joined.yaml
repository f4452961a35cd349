# A machine that joins an existing fleet, with the token that deploy/join has written.
services:
  sync:
    environment:
      ROTA_JOIN_TOKEN_FILE: /run/secrets/token
    secrets: [token]

secrets:
  token:
    file: secrets/token
