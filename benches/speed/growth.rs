//! How the time and the memory of a conversion grow at ten times the input, for each target.

use crate::Options;
use crate::common::{Sandbox, get_string};
use crate::generate::{LONG, populate_store};
use crate::runner::{Benchmark, compute_median};

pub fn print_table(options: &Options) {
    let sources = [0.1, 1.0].map(|factor| {
        let sandbox = Sandbox::with_agents(&["pi"]);
        populate_store(&sandbox, "pi", LONG.scale_by(factor * options.scale), options.seed);
        let path = get_string(&sandbox.run_ok(&["list", "--brief", "--from", "pi"])["results"][0]["path"]);
        (sandbox, path)
    });
    println!("\ngrowth\n| agent | convert to | at 10× | factor | MiB | at 10× | factor |\n|{}", "---|".repeat(7));
    for home_name in &options.agents {
        let agent = home_name.trim_suffix("-unindexed");
        let [(small_time, small_memory), (large_time, large_memory)] = sources.each_ref().map(|(_, path)| {
            let args = ["convert", path, "--from", "pi", "--to", agent, "--apply"];
            let measure_once = |_| {
                let sandbox = Sandbox::with_agents(&[home_name]);
                let benchmark = Benchmark { sandbox, agent, has_peers: false, options };
                benchmark.measure_usage(&args).expect("the conversion failed")
            };
            let (times, memory_sizes) = (0..options.runs).map(measure_once).unzip();
            (compute_median(times), compute_median(memory_sizes))
        });
        println!(
            "| {home_name} | {small_time:.0} | {large_time:.0} | {:.1} | {small_memory:.0} | {large_memory:.0} | {:.1} |",
            large_time / small_time,
            large_memory / small_memory,
        );
    }
}
