# frozen_string_literal: true

# Sends each line of the input as a command through redis-rb's cluster client, and prints a line for each.
# Usage: ruby cluster_client.rb HOST:PORT...

require 'redis'

client = Redis.new(cluster: ARGV.map { |seed| "redis://#{seed}" })
$stdout.sync = true
$stdin.each_line do |line|
  puts client.call(*line.split)
rescue Redis::BaseError => e
  puts "ERROR #{e.inspect.tr("\n", ' ')}"
end
