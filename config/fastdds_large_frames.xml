<?xml version="1.0" encoding="UTF-8"?>
<!--
  A 128 MiB shared-memory segment for raw camera frames. The Fast DDS default is 512 kB.
  cmnet_ros nodes apply it automatically. The segment belongs to the publisher, so also set this
  profile for your camera driver:
    export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/this.xml   (Humble, Jazzy)
    export FASTDDS_DEFAULT_PROFILES_FILE=/path/to/this.xml    (Kilted and later)
  If ROS is restricted to localhost, it adds a UDP transport: remove "network" from userTransports.
-->
<profiles>
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_frames</transport_id>
      <type>SHM</type>
      <segment_size>134217728</segment_size>
      <port_queue_capacity>1024</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>network</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_frames" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_frames</transport_id>
        <transport_id>network</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
