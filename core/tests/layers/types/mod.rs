mod cidr;
mod gid;
mod keys;
mod mtu;
mod name;
mod sequence;
mod time;
