# Turns config/bird-relay.toml into the installed one, by switching on the examples that name files.
/^# (The API key comes from|Unset, it is "spool"|The machine's own aliases|A folder for .eml)/s/ Example:$//
s/^#(key_file = |path = |aliases_file = |mailname_file = |\[\[pickup\]\])/\1/
s#docs/([a-z-]+.md)#/usr/share/doc/bird-relay/docs/\1#
