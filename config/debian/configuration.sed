# Turns config/bird-relay.toml into the installed one, by switching on the key's file and the spool.
/^# (The API key comes from|Unset, it is "spool")/s/ Example:$//
s/^#(key_file = |path = )/\1/
s#docs/configuration.md#/usr/share/doc/bird-relay/docs/configuration.md#
