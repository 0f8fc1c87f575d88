<?xml version="1.0" encoding="utf-8"?>
<resources>
  <string name="app_name">depute</string>
  <string name="photograph">Photograph</string>
  <string name="chat">Chat</string>
  <string name="benchmark">Benchmark</string>
  <string name="choose">Choose a photograph</string>
  <string name="message">Message</string>
  <string name="send">Send</string>
</resources>
