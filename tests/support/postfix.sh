#!/bin/bash
# Runs a private Postfix on loopback until standard input closes, then stops and removes it.
# It has its own configuration and queue, and retries after seconds. Run as root.
# It answers each line of input with the number of messages in the queue.
#
# With smtpd_sasl_auth_enable=yes, it knows the user "relay" with the password "s3cret".
#
# usage: postfix.sh NEW_DIRECTORY PORT SMARTHOST_PORT [NAME=VALUE...]
set -euo pipefail
PATH=$PATH:/usr/sbin
dir=$1 port=$2 smarthost_port=$3
shift 3
etc=$dir/etc

umask 022
mkdir "$dir"
trap 'postfix -c "$etc" stop >/dev/null 2>&1 || true; rm -rf "$dir"' EXIT
mkdir "$etc" "$dir/queue" "$dir/data"
chown postfix "$dir/data"
touch "$dir/maillog"

cat > "$etc/main.cf" <<EOF
compatibility_level = 3.6
queue_directory = $dir/queue
data_directory = $dir/data
meta_directory = /etc/postfix
maillog_file_prefixes = $dir
maillog_file = $dir/maillog
myhostname = postfix.test
mydomain = postfix.test
mydestination =
inet_interfaces = loopback-only
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
relayhost = [127.0.0.1]:$smarthost_port
alias_maps =
alias_database =
local_recipient_maps =
biff = no
smtp_dns_support_level = disabled
smtp_host_lookup = native
smtpd_peername_lookup = no
smtpd_relay_restrictions = permit_mynetworks, reject
smtpd_tls_security_level = none
smtp_tls_security_level = none
message_size_limit = 26214400
in_flow_delay = 0
queue_run_delay = 1s
minimal_backoff_time = 1s
maximal_backoff_time = 2s
EOF
cat > "$etc/master.cf" <<EOF
127.0.0.1:$port inet n - n - - smtpd
pickup    unix n - n 60    1 pickup
cleanup   unix n - n -     0 cleanup
qmgr      unix n - n 1     1 qmgr
tlsmgr    unix - - n 1000? 1 tlsmgr
rewrite   unix - - n -     - trivial-rewrite
bounce    unix - - n -     0 bounce
defer     unix - - n -     0 bounce
trace     unix - - n -     0 bounce
flush     unix n - n 1000? 0 flush
proxymap  unix - - n -     - proxymap
smtp      unix - - n -     - smtp
relay     unix - - n -     - smtp
showq     unix n - n -     - showq
error     unix - - n -     - error
retry     unix - - n -     - error
discard   unix - - n -     - discard
anvil     unix - - n -     1 anvil
scache    unix - - n -     1 scache
postlog   unix-dgram n - n - 1 postlogd
EOF
[ $# -eq 0 ] || postconf -c "$etc" -e "$@"
if [ "$(postconf -c "$etc" -h smtpd_sasl_auth_enable)" = yes ]; then
  mkdir "$etc/sasl"
  printf 'pwcheck_method: auxprop\nauxprop_plugin: sasldb\nsasldb_path: %s\n' "$etc/sasldb" \
    > "$etc/sasl/smtpd.conf"
  echo s3cret | saslpasswd2 -p -c -f "$etc/sasldb" -u postfix.test relay
  chown postfix "$etc/sasldb"
  postconf -c "$etc" -e "cyrus_sasl_config_path = $etc/sasl" "smtpd_sasl_local_domain = postfix.test"
fi
# Postfix waits for a main.cf that has only just been written.
touch -d '-1 min' "$etc"/*.cf

postfix -c "$etc" start </dev/null >&2
echo started
while read -r; do
  # A retry this soon can find its file still locked by the attempt before. Postfix then puts it in
  # incoming, dated a minute ahead. Dated back, it goes when qmgr next wakes, which is each second.
  find "$dir/queue/incoming" -type f -newermt '10 seconds' -exec touch -c {} + 2>/dev/null || true
  # A message that is moving between two queues can escape one pass, so there are two.
  { find "$dir"/queue/{incoming,active,deferred,active,incoming} -type f -printf '%f\n' || true; } \
    2>/dev/null | sort -u | wc -l
done
