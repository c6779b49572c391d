/* No interrupt is enabled, so none has a handler. */
