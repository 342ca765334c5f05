// A stand-in for ROS 2 robots, on Fast DDS: `peer DOMAIN`. It uses loopback alone, with no multicast.
//
// It publishes each line of its input, `KIND TOPIC SEC NANOSEC FRAME ...`, and prints a line for each message of
// birdsight's that it gets. The qualities of service are ROS 2's usual ones.
#include <fastdds/dds/domain/DomainParticipant.hpp>
#include <fastdds/dds/domain/DomainParticipantFactory.hpp>
#include <fastdds/dds/publisher/DataWriter.hpp>
#include <fastdds/dds/publisher/Publisher.hpp>
#include <fastdds/dds/subscriber/DataReader.hpp>
#include <fastdds/dds/subscriber/DataReaderListener.hpp>
#include <fastdds/dds/subscriber/SampleInfo.hpp>
#include <fastdds/dds/subscriber/Subscriber.hpp>
#include <fastdds/rtps/transport/UDPv4TransportDescriptor.h>
#include <fastrtps/utils/IPLocator.h>

#include <fstream>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>

#include "rosPubSubTypes.h"

using namespace eprosima::fastdds::dds;
using namespace geometry_msgs::msg::dds_;
using namespace nav_msgs::msg::dds_;
using namespace sensor_msgs::msg::dds_;
using namespace std_msgs::msg::dds_;
using namespace tf2_msgs::msg::dds_;
using namespace vision_msgs::msg::dds_;
using namespace visualization_msgs::msg::dds_;
using std::string;

enum Quality { SENSOR, RELIABLE, LATCHED };
DomainParticipant* participant;
Publisher* publisher;
std::map<string, DataWriter*> writers;
std::mutex printing;

// `named` sends a type under another's name, which the same process then cannot use.
template <class Support> Topic* topic(const string& name, const char* named = nullptr) {
  if (auto* known = participant->lookup_topicdescription("rt" + name)) return static_cast<Topic*>(known);
  TypeSupport support(new Support);
  if (named) support->setName(named);
  support->auto_fill_type_object(false);
  support->auto_fill_type_information(false);
  support.register_type(participant);
  return participant->create_topic("rt" + name, support.get_type_name(), TOPIC_QOS_DEFAULT);
}

template <class Qos> Qos with(Qos qos, Quality quality) {
  qos.reliability().kind = quality == SENSOR ? BEST_EFFORT_RELIABILITY_QOS : RELIABLE_RELIABILITY_QOS;
  qos.durability().kind = quality == LATCHED ? TRANSIENT_LOCAL_DURABILITY_QOS : VOLATILE_DURABILITY_QOS;
  qos.history().depth = quality == LATCHED ? 1 : 10;
  qos.endpoint().history_memory_policy = eprosima::fastrtps::rtps::PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
  qos.data_sharing().off();
  return qos;
}

template <class Support, class Message>
void send(const string& name, Message& message, Quality quality, const char* named = nullptr) {
  auto& writer = writers[name];
  if (!writer) writer = publisher->create_datawriter(topic<Support>(name, named), with(DATAWRITER_QOS_DEFAULT, quality));
  writer->write(&message);
}

std::istream& operator>>(std::istream& in, Pose_& pose) {
  auto &place = pose.position();
  auto &turn = pose.orientation();
  return in >> place.x() >> place.y() >> place.z() >> turn.x() >> turn.y() >> turn.z() >> turn.w();
}

std::ostream& operator<<(std::ostream& out, const Pose_& pose) {
  auto &place = pose.position();
  auto &turn = pose.orientation();
  return out << ' ' << place.x() << ' ' << place.y() << ' ' << place.z() << ' ' << turn.z() << ' ' << turn.w();
}

std::ostream& operator<<(std::ostream& out, const Header_& header) {
  return out << ' ' << header.stamp().sec() << ' ' << header.stamp().nanosec() << ' ' << header.frame_id();
}

void print(const TFMessage_& message) {
  for (auto& each : message.transforms())
    std::cout << "tf" << each.header() << ' ' << each.child_frame_id() << each.transform() << '\n';
}

void print(const Detection3DArray_& message) {
  for (auto& each : message.detections())
    std::cout << "person" << message.header() << ' ' << each.id() << each.center() << ' '
              << each.results().at(0).class_id() << '\n';
}

void print(const MarkerArray_& message) {
  for (auto& each : message.markers())
    if (each.action() == 0)
      std::cout << "marker" << each.header() << ' ' << each.ns() << each.pose() << ' ' << each.text() << '\n';
}

template <class Support, class Message> struct Printer : DataReaderListener {
  Printer(Subscriber* subscriber, const string& name) {
    subscriber->create_datareader(topic<Support>(name), with(DATAREADER_QOS_DEFAULT, RELIABLE), this);
  }
  void on_data_available(DataReader* reader) override {
    Message message;
    SampleInfo info;
    while (reader->take_next_sample(&message, &info) == ReturnCode_t::RETCODE_OK) {
      std::lock_guard<std::mutex> lock(printing);
      if (info.valid_data) print(message);
      std::cout.flush();
    }
  }
};

template <class Array> Array detections(const Header_& header, std::istream& in) {
  Array message;
  message.header(header);
  Result_ result;
  BoundingBox2D_ box;
  while (in >> result.class_id() >> result.score() >> box.x() >> box.y() >> box.size_x() >> box.size_y()) {
    message.detections().emplace_back();
    message.detections().back().header(header);
    message.detections().back().results({result});
    message.detections().back().bbox(box);
  }
  return message;
}

std::vector<uint8_t> file_named(std::istream& in) {
  string path;
  in >> path;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::vector<uint8_t> content(file.tellg());
  file.seekg(0).read(reinterpret_cast<char*>(content.data()), content.size());
  return content;
}

void obey(std::istream& in) {
  string kind, name;
  Header_ header;
  in >> kind >> name >> header.stamp().sec() >> header.stamp().nanosec() >> header.frame_id();
  if (kind == "odometry") {
    Odometry_ message;
    message.header(header);
    in >> message.child_frame_id() >> message.pose().pose();
    send<Odometry_PubSubType>(name, message, RELIABLE);
  } else if (kind == "static") {
    TFMessage_ message;
    TransformStamped_ link;
    link.header(header);
    while (in >> link.header().frame_id() >> link.child_frame_id() >> link.transform()) message.transforms().push_back(link);
    send<TFMessage_PubSubType>(name, message, LATCHED);
  } else if (kind == "info") {
    CameraInfo_ message;
    double focal;
    message.header(header);
    in >> message.width() >> message.height() >> focal;
    message.distortion_model("plumb_bob");
    message.d({0, 0, 0, 0, 0});
    message.k({focal, 0, message.width() / 2.0, 0, focal, message.height() / 2.0, 0, 0, 1});
    send<CameraInfo_PubSubType>(name, message, SENSOR);
  } else if (kind == "boxes") {
    auto message = detections<Detection2DArray_>(header, in);
    send<Detection2DArray_PubSubType>(name, message, SENSOR);
  } else if (kind == "foxy") {
    auto message = detections<FoxyDetections_>(header, in);
    send<FoxyDetections_PubSubType>(name, message, RELIABLE, "vision_msgs::msg::dds_::Detection2DArray_");
  } else if (kind == "foreign") {
    ColorRGBA_ message;
    send<ColorRGBA_PubSubType>(name, message, RELIABLE, "sensor_msgs::msg::dds_::Image_");
  } else if (kind == "raw") {
    Image_ message;
    message.header(header);
    in >> message.width() >> message.height();
    message.encoding("bgr8");
    message.step(3 * message.width());
    message.data(file_named(in));
    send<Image_PubSubType>(name, message, RELIABLE);
  } else if (kind == "jpeg") {
    CompressedImage_ message;
    message.header(header);
    message.format("bgr8; jpeg compressed bgr8");
    message.data(file_named(in));
    send<CompressedImage_PubSubType>(name, message, SENSOR);
  } else if (kind == "stop") {
    publisher->delete_datawriter(writers.at(name));
    writers.erase(name);
  }
}

int main(int, char** arguments) {
  auto transport = std::make_shared<eprosima::fastdds::rtps::UDPv4TransportDescriptor>();
  transport->interfaceWhiteList = {"127.0.0.1"};
  transport->sendBufferSize = transport->receiveBufferSize = 1 << 22;
  eprosima::fastrtps::rtps::Locator_t loopback;
  eprosima::fastrtps::rtps::IPLocator::setIPv4(loopback, "127.0.0.1");
  DomainParticipantQos qos;
  qos.transport().use_builtin_transports = false;
  qos.transport().user_transports = {transport};
  // With a unicast locator and a peer of its own, Fast DDS leaves multicast out.
  qos.wire_protocol().builtin.metatrafficUnicastLocatorList.push_back(loopback);
  qos.wire_protocol().builtin.initialPeersList.push_back(loopback);
  participant = DomainParticipantFactory::get_instance()->create_participant(std::stoi(arguments[1]), qos);
  publisher = participant->create_publisher(PUBLISHER_QOS_DEFAULT);
  auto* subscriber = participant->create_subscriber(SUBSCRIBER_QOS_DEFAULT);
  std::cout.precision(9);
  Printer<TFMessage_PubSubType, TFMessage_> transforms(subscriber, "/tf");
  Printer<Detection3DArray_PubSubType, Detection3DArray_> people(subscriber, "/birdsight/people");
  Printer<MarkerArray_PubSubType, MarkerArray_> markers(subscriber, "/birdsight/markers");
  for (string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    obey(words);
  }
  participant->delete_contained_entities();
  DomainParticipantFactory::get_instance()->delete_participant(participant);
}
