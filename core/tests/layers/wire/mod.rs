mod captures;
mod envelope;
mod icrc;
mod opcodes;
mod packet;
mod properties;
mod support;
