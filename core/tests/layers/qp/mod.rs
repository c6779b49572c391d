mod attrs;
mod messages;
mod transitions;
