//! The option that every command has.

use verbcore::Options;

#[derive(clap::Args)]
pub struct DeviceArgument {
    /// auto, soft, soft:ip=ADDRESS, soft:eth=IFACE,ip=CIDR, or names such as mlx5_0,mlx5_1:1,eth4
    /// [default: VERBCORE_DEVICE, or auto]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
}

impl DeviceArgument {
    /// The variables, and this option over them.
    pub fn options(&self) -> verbcore::Result<Options> {
        let mut options = Options::from_env()?;
        if let Some(device) = &self.device {
            options.device = device.parse()?;
        }
        Ok(options)
    }
}
