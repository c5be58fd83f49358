//! A local stand-in for Bird. Shares no logic with the relay, so their mistakes cannot agree.
